"""Layout and matplotlib figures: no pyplot, no widgets."""
