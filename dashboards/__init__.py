"""The console's page, the Grafana dashboards and the alert rules."""
