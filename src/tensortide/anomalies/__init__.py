"""How unusual each event, id and window is. `reading` and `incidents` need no compiled code."""
