"""From a log posterior to draws: modes, samplers, diagnostics and summaries."""
