"""Operations on many scans: reusable models, batches and population templates."""

# Defined here so that `--help` and the panel can read them without importing numpy.
ITERATIONS, ITERATION_RANGE = 3, (1, 10)  # deformable iterations of a template
JOBS = 2  # concurrent registrations; each takes its own memory
