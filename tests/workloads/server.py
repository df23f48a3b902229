"""The tests' model server. The request's X-Script header holds the fields of a Reply."""

import asyncio
import hashlib
import json

from scripted import Reply, serve


def script(request):
    fields = json.loads(request.headers.get("x-script", "{}"))
    mark = hashlib.sha256(request.body).hexdigest()[:8]
    words = (f"{mark}-{index}-語🙂" for index in range(fields.pop("words", 12)))
    if "/v1/" not in request.target:
        fields.setdefault("body", {"received": len(request.body)})
    return Reply(**{"text": " ".join(words)} | fields)


if __name__ == "__main__":
    asyncio.run(serve(script))
