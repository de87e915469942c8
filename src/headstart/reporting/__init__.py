"""HTML reports and plots of results. A page loads nothing, and the user's names in it stay text."""
