"""The ways in which `fused.fused_pass` finds a tile's distances and sums. They agree to rounding.

Each module has the same four stages:

- ``prepare`` makes the room for a tile, and whatever else this way keeps;
- ``measure`` puts the tile's squared distances in the table;
- ``collect`` adds the tile to the sums, once the table holds its responsibilities;
- ``finish`` leaves the sums where `moments.write` looks for them.
"""
