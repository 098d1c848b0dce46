"""Pictures of a fit or a study. They need matplotlib, which nothing else imports."""
