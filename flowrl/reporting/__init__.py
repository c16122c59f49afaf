"""Where results go: the terminal, files, dashboards and plots."""
