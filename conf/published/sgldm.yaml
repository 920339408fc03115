# @package _global_
defaults: [morphology]
