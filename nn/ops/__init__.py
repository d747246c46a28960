"""The rows that `nn` adds to the table. Each is one node where a formula would be several."""
