# @package _global_
# The script's or the preset's own budget.
