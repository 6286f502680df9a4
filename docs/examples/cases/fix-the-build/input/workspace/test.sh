cc -o sum sum.c && test "$(./sum)" = 5 && echo passed
