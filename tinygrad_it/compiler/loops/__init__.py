"""`vmap` (mapping, batching) and `scan` (scanning, rules, reading)."""
