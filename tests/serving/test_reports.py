import csv
import io

import pytest

from pilake.errors import ConfigError, DataError, TransientError
from pilake.pipeline.loading import load_plan
from pilake.serving.mailing import send_report
from tests.support.tools import free_port


def mailed(project, mailbox, **keys):
    project.settings(mailbox.setting)
    project.pipeline("mail", {"reports": {"weekly": {"to": ["ana@example.org", "bia@example.org"], **keys}}})
    send_report(project.workspace, load_plan(project.workspace), "weekly", "test")
    return mailbox[-1]


def attachments(message):
    return {
        part.get_filename(): list(csv.reader(io.StringIO(part.get_payload(decode=True).decode("utf-8-sig"))))
        for part in message.iter_attachments()
    }


def test_a_dashboard_is_mailed_with_the_gold_tables_numbers_and_no_stack(shop, mailbox):
    shop.run("shop")
    message = mailed(shop, mailbox, dashboard="shop")
    assert message.recipients == ["ana@example.org", "bia@example.org"] and message["Subject"] == "Shop"
    [(revenue, orders)] = shop.rows("SELECT sum(revenue), sum(orders) FROM gold.revenue")
    assert f"Revenue: {revenue:,.2f}\n" in message.get_body("plain").get_content().replace("\r", "")
    assert f"Orders: {orders}" in message.get_body("plain").get_content()
    assert f">{revenue:,.2f}<" in message.get_body("html").get_content()
    expected = shop.rows("SELECT left(month::TEXT, 7), region, revenue::TEXT FROM gold.revenue ORDER BY ALL")
    assert attachments(message)["revenue_by_month.csv"][1:] == list(map(list, expected))


def test_text_stays_text_in_the_mail_and_in_the_spreadsheet(project, mailbox):
    sql = """SELECT '<img src=x>' AS "<b>", '=1+1' AS formula, -5 AS number, NULL AS nothing, 'ação, "ok"' AS word"""
    message = mailed(project, mailbox, sql=sql, subject="Relatório <i>\nBcc: eve@example.org")
    assert message["Subject"] == "Relatório <i> Bcc: eve@example.org" and len(message.recipients) == 2
    html = message.get_body("html").get_content()
    assert "&lt;img src=x&gt;" in html and not any(tag in html for tag in ("<img", "<b>", "<i>"))
    assert attachments(message)["weekly.csv"][1] == ["<img src=x>", "'=1+1", "-5", "", 'ação, "ok"']


def test_a_long_result_is_cut_in_the_body_and_whole_in_the_attachment(project, mailbox):
    message = mailed(project, mailbox, sql="FROM range(3000)")
    assert "The first 50 of 3,000 rows" in message.get_body("html").get_content()
    assert len(attachments(message)["weekly.csv"]) == 3001
    assert "No rows." in mailed(project, mailbox, sql="FROM range(0)").get_body("plain").get_content()
    with pytest.raises(DataError, match="100,000 rows"):
        mailed(project, mailbox, sql="FROM range(10000000000)")
    assert len(mailbox) == 2


def test_nothing_is_mailed_before_the_table_exists_and_a_server_that_is_down_is_retried(shop, mailbox):
    with pytest.raises(ConfigError, match=r"no table gold\.revenue"):
        mailed(shop, mailbox, dashboard="shop")
    mailbox.setting = {"AIRFLOW_CONN_SMTP_DEFAULT": f"smtp://127.0.0.1:{free_port()}"}
    with pytest.raises(TransientError):
        mailed(shop, mailbox, sql="SELECT 1")
    assert not mailbox


def test_the_command_sends_a_report(project, mailbox):
    mailed(project, mailbox, sql="SELECT 1")
    assert "Sent weekly to ana@example.org" in project.cli("report", "weekly", check=True).stdout
    assert len(mailbox) == 2
    wrong = project.cli("report", "weekyl")
    assert wrong.returncode == 2 and "Did you mean `weekly`" in wrong.stderr
