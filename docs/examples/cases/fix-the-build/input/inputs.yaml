inputs:
  - The build is broken. Fix it, and check with test.sh.
