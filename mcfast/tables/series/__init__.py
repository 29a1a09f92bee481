"""Models that predict a gap from the rows around it in time, and from its group."""
