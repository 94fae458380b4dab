# Serves the bundle in the given folder or, with BUNDLE unset, the demo's, which it first trains.
set -eu
bundle=$1
if [ -z "${BUNDLE:-}" ]; then
    echo "No bundle was given, so this serves the demo's." >&2
    bundle=acclimate-demo/bundle
    [ -d "$bundle" ] || acclimate demo >&2
fi
exec acclimate serve "$bundle"
