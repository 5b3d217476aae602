SELECT
    id,
    exported_on,
    trim(name) AS name,
    CASE contract WHEN 'C' THEN 'CLT' WHEN 'P' THEN 'PJ' ELSE contract END AS contract,
    monthly_pay,
    max(manager) OVER (PARTITION BY exported_on, team) AS manager,
    territory,
    phone,
    hired_on,
    date_sub('year', hired_on, exported_on) AS tenure_years,
    status
FROM bronze.staff
LEFT JOIN bronze.pay_grades USING (grade)
