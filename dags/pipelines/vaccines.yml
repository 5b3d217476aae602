# yaml-language-server: $schema=pipeline.schema.json
# The people are made up. Fill the registry first:
#   pilake privacy import purposes examples/vaccines/purposes.csv
#   pilake privacy import consents examples/vaccines/consents.csv
description: Vaccinations of the people who consented, counted by city
when: changed

bronze:
  vaccinations:
    source: file
    path: examples/vaccines/vaccinations.csv
    personal: {subject: cpf, columns: [cpf, nome]}

silver:
  vaccinations:
    sql: SELECT pseudonym(cpf) AS person, mask_cpf(cpf) AS cpf, nome, municipio, dose FROM bronze.vaccinations
    purpose: vaccine_study

gold:
  doses_by_city:
    sql: SELECT municipio, count(*) AS doses FROM silver.vaccinations GROUP BY ALL ORDER BY ALL
    serve: true
