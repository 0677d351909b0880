"""From PTX text to a syntax tree, its symbols and its control flow."""
