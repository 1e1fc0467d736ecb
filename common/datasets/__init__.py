"""Logged episodes: reading them, checking them and recording them.

`load` asks each of `formats/` whether a path is its own. That format gives the file's arrays as `columns`,
and `build` makes a `Dataset` of them, with the help of `keys`, `observations`, `actions` and `episodes`.
"""
