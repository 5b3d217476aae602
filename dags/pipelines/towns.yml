# yaml-language-server: $schema=pipeline.schema.json
description: Brazil's towns from the IBGE's API, and the names that several share. It needs the internet, and pandas.
params:
  api: https://servicodados.ibge.gov.br/api/v1/localidades
when: changed

bronze:
  towns:
    source: python
    job: towns.py
    mode: incremental

silver:
  towns:
    sql: SELECT id, name, state, region FROM bronze.towns
    checks:
      - {unique: id}

gold:
  namesakes:
    python_job: namesakes.py
    inputs: [silver.towns]
