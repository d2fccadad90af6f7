"""The descent loop, the annealing loop and their parts. No control theory lives here."""
