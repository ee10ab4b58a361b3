"""Messages, scripts and pages."""
