//! The figures of one scrape, and their text.

use std::fmt;

use geminga_protocol::Latencies;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text::encode_registry},
    metrics::MetricType,
    registry::Registry,
};

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
enum Series {
    Gauges(Vec<(Labels, f64)>),
    Counters(Vec<(Labels, f64)>),
    Histogram(Latencies),
}

/// Each with its name and its help.
#[derive(Debug, Default)]
pub(super) struct Sheet(Vec<(&'static str, &'static str, Series)>);

fn by<T: ToString>(label: &'static str, values: impl IntoIterator<Item = (T, u64)>) -> Vec<(Labels, f64)> {
    values.into_iter().map(|(name, value)| (vec![(label, name.to_string())], value as f64)).collect()
}

impl Sheet {
    pub(super) fn gauge(&mut self, name: &'static str, help: &'static str, value: impl Into<u64>) {
        self.0.push((name, help, Series::Gauges(vec![(Vec::new(), value.into() as f64)])));
    }

    pub(super) fn gauges<T: ToString>(
        &mut self,
        (name, label): (&'static str, &'static str),
        help: &'static str,
        values: impl IntoIterator<Item = (T, u64)>,
    ) {
        self.0.push((name, help, Series::Gauges(by(label, values))));
    }

    pub(super) fn counter(&mut self, name: &'static str, help: &'static str, value: f64) {
        self.0.push((name, help, Series::Counters(vec![(Vec::new(), value)])));
    }

    pub(super) fn counters<T: ToString>(
        &mut self,
        (name, label): (&'static str, &'static str),
        help: &'static str,
        values: impl IntoIterator<Item = (T, u64)>,
    ) {
        self.0.push((name, help, Series::Counters(by(label, values))));
    }

    pub(super) fn info(&mut self, name: &'static str, help: &'static str, labels: Labels) {
        self.0.push((name, help, Series::Gauges(vec![(labels, 1.0)])));
    }

    pub(super) fn histogram(&mut self, name: &'static str, help: &'static str, times: Latencies) {
        self.0.push((name, help, Series::Histogram(times)));
    }

    /// Without the line that ends a scrape.
    pub(super) fn into_text(self) -> Result<String, fmt::Error> {
        let (mut registry, mut text) = (Registry::with_prefix("geminga"), String::new());
        registry.register_collector(Box::new(self));
        encode_registry(&mut text, &registry).map(|()| text)
    }
}

fn encode_each(
    mut encoder: MetricEncoder<'_>,
    values: &[(Labels, f64)],
    encode: impl Fn(&mut MetricEncoder<'_>, &f64) -> fmt::Result,
) -> fmt::Result {
    values.iter().try_for_each(|(labels, value)| match labels.is_empty() {
        true => encode(&mut encoder, value),
        false => encode(&mut encoder.encode_family(labels)?, value),
    })
}

impl Collector for Sheet {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, help, series)| match series {
            Series::Gauges(values) => {
                let encoder = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
                encode_each(encoder, values, |encoder, value| encoder.encode_gauge(value))
            }
            Series::Counters(values) => {
                let encoder = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
                encode_each(encoder, values, |encoder, value| encoder.encode_counter::<NoLabelSet, _, f64>(value, None))
            }
            Series::Histogram(Latencies { counts, sum }) => {
                let bounds = Latencies::bounds().map(|bound| bound.as_secs_f64()).chain([f64::MAX]);
                let (buckets, count) = (Vec::from_iter(bounds.zip(*counts)), counts.iter().sum());
                let mut encoder = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
                encoder.encode_histogram::<NoLabelSet>(sum.as_secs_f64(), count, &buckets, None)
            }
        })
    }
}
