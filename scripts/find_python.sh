#!/bin/sh
# Print the path of a Python interpreter whose minor version is $1, such as 3.14, or say how to install one.
version=$1
check="import sys; sys.exit(1) if '%d.%d' % sys.version_info[:2] != '$version' else print(sys.executable)"

# uv is last because it downloads the interpreter if it has none.
for command in "python$version" python3 python "uv run --no-project --python $version python"; do
    $command -c "$check" 2>/dev/null && exit
done

echo "lightning-triage needs Python $version, and no such interpreter is on PATH." >&2
echo "Install it, for example with 'uv python install $version' or 'pyenv install $version', or pass PYTHON=/path/to/python$version to make." >&2
exit 1
