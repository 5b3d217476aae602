"""A wish list in two pages, with made-up prices that change every minute."""

import random
import time
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGES = {
    "/": [("pi5", "Raspberry Pi 5 8 GB", 1150), ("ssd", "SSD 1 TB", 480), ("cafe", "Café em grãos 1 kg", 75)],
    "/2": [("monitor", 'Monitor 27"', 1390), ("teclado", "Teclado ABNT2", 210), ("hub", "Hub USB", None)],
}


def product(sku, name, usual):
    offer = "<p>Indisponível</p>"
    if usual:
        price = usual * random.Random(f"{sku}{time.time() // 60}").uniform(0.85, 1.1)
        written = f"{price:,.2f}".translate(str.maketrans(",.", ".,"))
        offer = f'<p class="price">R$ {written}</p>'
    return f'<li class="product" data-sku="{sku}"><h2>{escape(name)}</h2>{offer}</li>'


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path not in PAGES:
            self.send_error(404)
            return
        items = "".join(product(*item) for item in PAGES[self.path])
        more = '<a rel="next" href="/2">Mais</a>' if self.path == "/" else ""
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(f'<!doctype html><meta charset="utf-8"><ul>{items}</ul>{more}'.encode())


ThreadingHTTPServer(("", 8000), Shop).serve_forever()
