authors:
  - The gesr-jax contributors
name: gesr-jax
description: |
  Genetic programming in JAX, with a C++ kernel that fits the constants of every candidate and two
  small transformers that suggest edits. Formulas are ranked by their posterior probability.

  The prior is learned from a corpus of scientific formulas, which includes laws that SRBench's
  ground-truth problems use. Set prior="uniform" to leave the corpus out.

  The methods follow Li et al., "GESR" (arXiv:2605.10685), and dos Reis, Caminha and Penna,
  "Benchmarking symbolic regression constant optimization schemes" (2024).
# Whoever submits the method adds a contact address and the repository's address.
email:
url:
