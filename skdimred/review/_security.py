"""Token authentication, and refusal of other hosts and origins."""

import hashlib
import secrets

from flask import Flask, abort, redirect, request
from werkzeug import Response

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def protect_app(app: Flask, token: str) -> None:
    """Require ``token``, given once in the URL and thereafter in a cookie."""
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]

    def is_token(text: str) -> bool:
        return secrets.compare_digest(text.encode(), token.encode())

    @app.before_request
    def check_request() -> Response | None:
        origin = request.host_url.rstrip("/")  # Raises for an untrusted host.
        # Cookies ignore the port, so a page on another local port could otherwise use this one's.
        if request.headers.get("Origin", origin) != origin:
            abort(403, "Requests from other origins are refused.")
        cookie_name = "skdimred-" + hashlib.sha256(origin.encode()).hexdigest()[:8]
        if request.path == "/" and is_token(request.args.get("token", "")):
            response = redirect("/")
            response.set_cookie(cookie_name, token, httponly=True, samesite="Lax")
            return response
        if not is_token(request.cookies.get(cookie_name, "")):
            abort(403, "Open the address that skdimred review printed, including its token.")
        is_foreign = request.headers.get("Sec-Fetch-Site") in {"cross-site", "same-site"}
        if is_foreign and request.path != "/":  # A link from a notebook may open the page.
            abort(403, "Requests from other origins are refused.")
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response
