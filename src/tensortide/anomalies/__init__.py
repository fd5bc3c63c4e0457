"""How unusual each window was, and why. `scorer` writes; `reading` needs no compiled code."""
