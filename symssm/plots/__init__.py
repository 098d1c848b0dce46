"""Pictures of a fit. They need matplotlib, which nothing else imports."""
