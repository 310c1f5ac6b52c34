# pip builds the package, with a copy of the library: see setup.py.
EXTRA_DIST += contrib/python/examples contrib/python/fanwire contrib/python/native \
	contrib/python/pyproject.toml contrib/python/setup.py tests/python .flake8

# That copy has no sanitizers, so a second run would add nothing.
if !SANITIZED
TESTS += tests/python/check.sh
endif
