"""TTGIR in memory: what the kernel's text says, whatever its arguments and its GPU.

`parsing` reads the text into the classes of `ir`, and `structure` inlines calls and turns branches
into nested regions. `accesses` gives all loads, stores and atomics one form, and `tiles` tells
where a type's elements lie. Every other package of the front end builds on these.
"""
