"""What the serving tests share: a small lake, a lake user who is not root, a mailbox and a browser."""

import email
import email.policy
import html
import re
import secrets
import shutil
from contextlib import contextmanager
from dataclasses import replace

import yaml
from aiosmtpd.controller import Controller
from minio import MinioAdmin
from minio.credentials import StaticProvider

from pilake.lake.store import BucketStore
from pilake.serving.page import LakePage
from tests.support.tools import ROOT, free_port, missing

BROWSER_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def copy_shop(project, *more):
    """The shipped example, and other parts of the repository."""
    for name in ("dags/pipelines/shop.yml", "examples/shop", *more):
        (project.root / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, project.root / name)
    return project


def edit(project, pipeline, change):
    """Call `change` on a pipeline file's content, and save it."""
    content = yaml.safe_load((project.root / f"dags/pipelines/{pipeline}.yml").read_text())
    change(content)
    project.pipeline(pipeline, content)


def add_order(project, number, price):
    header = "id,store_id,ordered_on,product,quantity,unit_price"
    project.write(f"examples/shop/orders/{number}.csv", f"{header}\n{number},1,2026-04-01,x,1,{price}\n")


def shown(project, table=None):
    """The text of the Lake page, or of a table's own."""
    status, page = LakePage(project.workspace).html(table)
    assert status == 200, page
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page.replace("<wbr>", ""))).split())


def worker_lake(minio):
    """The settings of a new lake, with a key like a worker's: it reads and writes one bucket, and is not root."""
    settings, user, password = minio.new_lake(), secrets.token_hex(8), secrets.token_hex(16)
    bucket = f"arn:aws:s3:::{settings['PILAKE_LAKE'].split('/')[2]}"
    actions = ["s3:ListBucket", "s3:GetBucketLocation", "s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
    statement = {"Effect": "Allow", "Action": actions, "Resource": [bucket, f"{bucket}/*"]}
    admin = MinioAdmin(
        endpoint=minio.url.removeprefix("http://"), credentials=StaticProvider(minio.user, minio.password), secure=False
    )
    admin.user_add(user, password)
    admin.policy_add(user, policy={"Version": "2012-10-17", "Statement": [statement]})
    admin.policy_set(user, user=user)
    return {**settings, "AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": password}


def as_reader(store, key):
    return BucketStore(store.url, replace(store.s3, access_key=key.id, secret_key=key.secret))


class Mailbox(list):
    setting = None

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        message.recipients = envelope.rcpt_tos
        self.append(message)
        return "250 OK"


@contextmanager
def smtp_server():
    mailbox, port = Mailbox(), free_port()
    mailbox.setting = {"AIRFLOW_CONN_SMTP_DEFAULT": f"smtp://127.0.0.1:{port}?disable_tls=true"}
    server = Controller(mailbox, hostname="127.0.0.1", port=port, ready_timeout=60, server_hostname="localhost")
    server.start()
    try:
        yield mailbox
    finally:
        server.stop()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("the browser tests need chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=BROWSER_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def new_page(browser, width=1360, height=900, **options):
    """A page with no cookies. `page.loaded` lists the addresses that answered it."""
    page = browser.new_context(viewport={"width": width, "height": height}, **options).new_page()
    page.set_default_timeout(180_000)
    page.loaded = []
    page.on("response", lambda response: page.loaded.append(response.url))
    return page
