"""The inspector, the dashboard and the HTML export."""
