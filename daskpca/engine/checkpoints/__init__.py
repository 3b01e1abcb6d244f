"""What lets a fit go on after a kill: the journal of its passes, and the identity of its data."""
