"""The exception tree."""

import aioucx.integrations.ucxx as ucxx

for name, error in sorted(vars(ucxx.exceptions).items()):
    if name.startswith("UCX"):
        print(name, error.__name__, issubclass(error, ucxx.exceptions.UCXError))
