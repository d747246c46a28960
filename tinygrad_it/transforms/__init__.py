"""`grad` and its relatives, and operations of the user's own."""
