"""The checks behind `doctor`. Each one tries the real thing, and none depends on another having passed."""
