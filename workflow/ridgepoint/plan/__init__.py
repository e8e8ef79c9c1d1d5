"""From a config to jobs named by content. Imports no CUDA and no pandas."""
