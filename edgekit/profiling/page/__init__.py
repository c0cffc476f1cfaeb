"""A report as one HTML page, with no scripts and nothing to fetch."""

from edgekit.profiling.page import charts
from edgekit.profiling.page.spike_charts import SpikeCharts
from edgekit.profiling.recording import Recording
from edgekit.profiling.records import Summary
from edgekit.profiling.rows import (
    LAYER_HEADINGS,
    NOT_MEASURED,
    accuracy_text,
    context_rows,
    figure,
    layer_row,
    result_sections,
)


def page_html(summary: Summary, recording: Recording) -> str:
    import jinja2  # Most runs write no page.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=figure, accuracy_text=accuracy_text, layer_row=layer_row)
    return environment.get_template("report.html").render(
        report=summary,
        sections=result_sections(summary.results),
        context=context_rows(summary),
        distribution=charts.distribution(
            recording.latencies, "frames" if summary.results[0].stream else "calls"
        ),
        timeline=charts.timeline(recording.latencies, summary.results[0].pacing),
        power=charts.power(recording, summary.results[0].budget),
        temperature=charts.temperature(recording),
        slowest_layers=charts.slowest_layers(summary.results),
        spike_charts=[
            result.spikes and SpikeCharts.of(result.spikes, index)
            for index, result in enumerate(summary.results)
        ],
        layer_headings=LAYER_HEADINGS,
        not_measured=NOT_MEASURED,
    )
