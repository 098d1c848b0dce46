"""Hidden nonlinear states, and measurements of any law, by a Gaussian filter that checks itself."""
