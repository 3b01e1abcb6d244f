"""Pictures of scores: lines, points and images."""
