-- One row for each access key in each environment, with the status that all its documents add up to.
-- A cancelled invoice's own file still says "authorised": the cancellation is an event, loaded before or after it.
WITH copies AS (
    SELECT
        tpamb,
        coalesce(chnfe, digest) AS identity,
        -- The copy that counts is one that the authority accepted, and among those the last to arrive.
        arg_max(
            {invoice_id: invoice_id, load: _load_id},
            (coalesce(cstat IN ('100', '120', '150', '101', '135', '151', '155', '110', '301', '302', '303'), false), _load_id, _row)
        ) AS chosen,
        count(*) AS copies,
        count(DISTINCT digest) > 1 AS key_reused,
        -- Some programs write the answer to the cancellation over the invoice's own.
        bool_or(cstat IN ('101', '135', '151', '155')) AS marked_cancelled
    FROM bronze.nfe_invoices
    GROUP BY ALL
),

cancellations AS (
    SELECT chnfe, tpamb, min(coalesce(dhregevento, dhevento)) AS cancelled_at
    FROM bronze.nfe_events
    WHERE tpevento IN ('110111', '110112')
        -- A request alone proves nothing. A summary from the distribution service has a protocol and no status.
        AND (cstat IN ('135', '136', '155', '101', '151') OR (cstat IS NULL AND nprot IS NOT NULL))
    GROUP BY ALL
),

cancelled AS (
    SELECT copies.tpamb, identity, min(cancelled_at) AS cancelled_at
    FROM copies
    JOIN cancellations ON cancellations.chnfe = identity
    WHERE coalesce(cancellations.tpamb = copies.tpamb, true)
    GROUP BY ALL
)

SELECT
    invoices.* EXCLUDE (flags, _load_id, _loaded_at, _source, _row, _rescued),
    CASE
        WHEN cancelled.identity IS NOT NULL OR marked_cancelled THEN 'cancelled'
        WHEN cstat IN ('100', '120', '150') THEN 'authorised'
        WHEN cstat IN ('110', '301', '302', '303') THEN 'denied'
        WHEN cstat IS NULL THEN 'unconfirmed'
        ELSE 'refused'
    END AS status,
    cancelled_at,
    copies.copies,
    CASE
        WHEN key_reused AND NOT contains(coalesce(flags, ''), 'key_reused') THEN concat_ws(',', flags, 'key_reused')
        ELSE flags
    END AS flags,
    _source AS origin,
    _load_id AS bronze_load
FROM bronze.nfe_invoices AS invoices
JOIN copies ON invoices.invoice_id = chosen.invoice_id AND invoices._load_id = chosen.load
LEFT JOIN cancelled ON cancelled.identity = copies.identity AND cancelled.tpamb IS NOT DISTINCT FROM copies.tpamb
