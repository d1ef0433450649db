<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="cgfuzz" tests="{{ (findings | length + targets | length) or 1 }}" failures="{{ findings | selectattr("fails") | list | length }}" errors="{{ targets | selectattr("error") | list | length }}">
{% for suite in suites %}
{% set quiet = suite.findings | rejectattr("fails") | rejectattr("status", "eq", "fixed") | list %}
  <testsuite name="{{ suite.name }}" tests="{{ suite.findings | length + (1 if suite.run else 0) }}" failures="{{ suite.findings | selectattr("fails") | list | length }}" errors="{{ 1 if suite.run and suite.run.error else 0 }}" skipped="{{ quiet | length }}" time="{{ suite.run.seconds if suite.run else 0 }}">
{% for f in suite.findings %}
{% if loop.first %}
    <properties>
{% endif %}
{% if loop.changed(f.cause.id) %}
      <property name="cause {{ f.cause.id }}" value="{{ f.cause.evidence }}"/>
{% endif %}
{% if loop.last %}
    </properties>
{% endif %}
{% endfor %}
{% if suite.run %}
    <testcase classname="{{ suite.name }}" name="builds and is fuzzed" time="{{ suite.run.seconds }}">
{% if suite.run.error %}
      <error type="incomplete" message="{{ suite.run.error[0] }}">{{ suite.run.error | join("\n") }}</error>
{% else %}
      <system-out>{{ suite.run.executions }} executions, {{ suite.run.coverage }}, corpus {{ suite.run.corpus_size }}{% if suite.run.warning %}; warning: {{ suite.run.warning }}{% endif %}</system-out>
{% endif %}
    </testcase>
{% endif %}
{% for f in suite.findings %}
    <testcase classname="{{ suite.name }}" name="{{ f.class }}{% if f.function %} in {{ f.function }}{% endif %} ({{ f.id }})"{% if f.file %} file="{{ f.file }}"{% endif %} time="0">
{% if f.fails %}
      <failure type="{{ f.class }}" message="{{ f.status }}: {{ f.class }} in {{ f.place }}">Cause {{ f.cause.id }}: {{ f.cause.evidence }}
{% for suspect in f.cause.suspects[:3] %}
Suspect {{ loop.index }}: {{ suspect.place }}: {{ suspect.reason }}
{% endfor %}
{% if f.introduced_by %}
Introduced by {{ f.introduced_by.commit }}: {{ f.introduced_by.subject }}
{% endif %}
Explain it with: {{ f.cause.explain }}

{{ f.message }}
{% for stack in [f.stack] + f.other_stacks | list if stack.frames %}

{{ stack.heading }}:
{% for frame in stack.frames %}
#{{ loop.index0 }} {{ frame.function }} {{ frame.place }}
{% endfor %}
{% endfor %}

Replay it with: {{ f.replay }}</failure>
{% elif f.status != "fixed" %}
      <skipped message="{{ f.status }}{% if f.is_excused %}, also on the base{% endif %}{% if f.introduced_by %}, introduced by {{ f.introduced_by.commit }}{% endif %}: {{ f.suppression or f.replay }}"/>
{% endif %}
{% if f.output and f.status != "fixed" %}
      <system-out>{{ f.output | join("\n") }}</system-out>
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
