# Rules and repositories; see docs/development.md.
