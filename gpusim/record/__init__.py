"""Records the launches of a program on a real GPU.

`running` starts the program with the folder `startup` on its path, which loads `watcher` into each
of its Python processes. They write logs, from which `saving` makes the descriptions.
"""
