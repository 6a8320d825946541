//! The latency curve, as a picture and as a table.

use std::fmt::{Error, Write};

use hdrhistogram::Histogram;

/// The percentile table that HdrHistogram's tools read, in milliseconds.
pub(super) fn hgrm(micros: &Histogram<u64>) -> Result<String, Error> {
    let mut text = format!("{:>12} {:>14} {:>10} {:>14}\n\n", "Value", "Percentile", "TotalCount", "1/(1-Percentile)");
    let mut count = 0;
    for step in micros.iter_quantiles(5) {
        count += step.count_since_last_iteration();
        let quantile = step.quantile_iterated_to();
        write!(text, "{:12.3} {quantile:2.12} {count:10}", step.value_iterated_to() as f64 / 1000.0)?;
        writeln!(text, "{}", if quantile < 1.0 { format!(" {:14.2}", 1.0 / (1.0 - quantile)) } else { String::new() })?;
    }
    writeln!(text, "#[Mean    = {:12.3}, StdDeviation   = {:12.3}]", micros.mean() / 1000.0, micros.stdev() / 1000.0)?;
    writeln!(text, "#[Max     = {:12.3}, Total count    = {count:12}]", micros.max() as f64 / 1000.0)?;
    Ok(text)
}

const WIDTH: f64 = 640.0;
const HEIGHT: f64 = 320.0;

/// Latency over percentiles, with one step to the right for each further nine.
pub(super) fn svg(micros: &Histogram<u64>) -> Result<String, Error> {
    let nines = (micros.len().max(10) as f64).log10().floor();
    let unit = 10_f64.powf((micros.max().max(1) as f64).log10().floor()) / 2.0;
    let top = (micros.max().max(1) as f64 / unit).ceil() * unit;
    let (x, y) = (|nine: f64| nine / nines * WIDTH, |micros: f64| HEIGHT - micros / top * HEIGHT);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="-80 -50 760 420" font-family="sans-serif" font-size="13">
<rect x="-80" y="-50" width="760" height="420" fill="white"/>
<text y="-22" font-size="16">From send to delivery, of {} transactions</text>
"##,
        micros.len()
    );
    for line in (0..=5).map(|step| top * f64::from(step) / 5.0) {
        writeln!(svg, r##"<path d="M0 {:.1}H{WIDTH}" stroke="#ddd"/>"##, y(line))?;
        writeln!(
            svg,
            r#"<text x="-8" y="{:.1}" text-anchor="end">{} ms</text>"#,
            y(line) + 4.0,
            line.round() / 1000.0
        )?;
    }
    for nine in 0..=nines as usize {
        let (at, percent, digits) = (x(nine as f64), 100.0 - 100.0 / 10_f64.powi(nine as i32), nine.saturating_sub(2));
        writeln!(svg, r##"<path d="M{at:.1} 0V{HEIGHT}" stroke="#ddd"/>"##)?;
        writeln!(svg, r#"<text x="{at:.1}" y="{}" text-anchor="middle">{percent:.digits$}%</text>"#, HEIGHT + 20.0)?;
    }
    svg.push_str(r##"<polyline fill="none" stroke="#1560bd" stroke-width="2" points=""##);
    for nine in (0..=200).map(|step| nines * f64::from(step) / 200.0) {
        write!(svg, "{:.1},{:.1} ", x(nine), y(micros.value_at_quantile(1.0 - 10_f64.powf(-nine)) as f64))?;
    }
    Ok(svg + "\"/>\n</svg>\n")
}
