# @package _global_
defaults: [morphology, _self_]

method:
  features: [dft]
