"""One generator function per operation: export the inputs, run the engine, import the outputs."""
