inputs:
  - Make a draft, then tidy up.
