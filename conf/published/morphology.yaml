# @package _global_
# The paper's recipe, which every experiment preset gives this method.
method:
  surface: ribbon
