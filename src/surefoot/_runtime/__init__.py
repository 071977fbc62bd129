"""Where work runs: devices, seeds, workers, Ray and compiling. Nothing here knows an algorithm."""
