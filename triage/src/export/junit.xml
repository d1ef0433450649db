<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="cgfuzz" tests="{{ (findings | length + targets | length) or 1 }}" failures="{{ findings | selectattr("fails") | list | length }}" errors="{{ targets | selectattr("error") | list | length }}">
{% for suite in suites %}
{% set quiet = suite.findings | rejectattr("fails") | rejectattr("status", "eq", "fixed") | list %}
  <testsuite name="{{ suite.name }}" tests="{{ suite.findings | length + (1 if suite.run else 0) }}" failures="{{ suite.findings | selectattr("fails") | list | length }}" errors="{{ 1 if suite.run and suite.run.error else 0 }}" skipped="{{ quiet | length }}" time="{{ suite.run.seconds if suite.run else 0 }}">
{% if suite.run %}
    <testcase classname="{{ suite.name }}" name="builds and is fuzzed" time="{{ suite.run.seconds }}">
{% if suite.run.error %}
      <error type="incomplete" message="{{ suite.run.error[0] }}">{{ suite.run.error | join("\n") }}</error>
{% else %}
      <system-out>{{ suite.run.executions }} executions, {{ suite.run.coverage }}, corpus {{ suite.run.corpus_size }}</system-out>
{% endif %}
    </testcase>
{% endif %}
{% for f in suite.findings %}
    <testcase classname="{{ suite.name }}" name="{{ f.class }}{% if f.function %} in {{ f.function }}{% endif %} ({{ f.id }})"{% if f.file %} file="{{ f.file }}"{% endif %} time="0">
{% if f.fails %}
      <failure type="{{ f.class }}" message="{{ f.status }}: {{ f.class }} in {{ f.place }}">{{ f.message }}

{% for frame in f.stack %}
#{{ loop.index0 }} {{ frame.function }} {{ frame.place }}
{% endfor %}

Replay it with: {{ f.replay }}</failure>
{% elif f.status != "fixed" %}
      <skipped message="{{ f.status }}: {{ f.suppression or f.replay }}"/>
{% endif %}
    </testcase>
{% endfor %}
  </testsuite>
{% else %}
  <testsuite name="cgfuzz" tests="1" failures="0" errors="0" skipped="0" time="0">
    <testcase classname="cgfuzz" name="no findings" time="0"/>
  </testsuite>
{% endfor %}
</testsuites>
