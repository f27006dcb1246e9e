//! Color themes and semantic text styles.

use ratatui::style::{Color, Modifier, Style};

/// A semantic style, which the [`Theme`] maps to colors and modifiers.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum TextStyle {
    #[default]
    Plain,
    Dim,
    Bold,
    Accent,
    Success,
    Warning,
    Error,
}

/// The color palette.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Theme {
    Dark,
    Light,
    NoColor,
}

impl Theme {
    pub fn from_environment() -> Self {
        let read_variable = |name| std::env::var(name).unwrap_or_default();
        // The last field of `COLORFGBG` is the background's color index.
        let has_light_background = matches!(read_variable("COLORFGBG").rsplit(';').next(), Some("7" | "15"));
        match read_variable("LAKEBIN_THEME").as_str() {
            _ if !read_variable("NO_COLOR").is_empty() => Self::NoColor,
            "light" => Self::Light,
            "" if has_light_background => Self::Light,
            _ => Self::Dark,
        }
    }

    pub(super) fn toggle_palette(self) -> Self {
        match self {
            Self::Dark => Self::Light,
            Self::Light => Self::Dark,
            Self::NoColor => Self::NoColor,
        }
    }

    fn select_color(self, dark: u8, light: u8) -> Color {
        match self {
            Self::Dark => Color::Indexed(dark),
            Self::Light => Color::Indexed(light),
            Self::NoColor => Color::Reset,
        }
    }

    pub(super) fn resolve_style(self, style: TextStyle) -> Style {
        match style {
            TextStyle::Plain => Style::new(),
            TextStyle::Dim if self == Self::NoColor => Style::new().add_modifier(Modifier::DIM),
            TextStyle::Dim => Style::new().fg(self.select_color(245, 243)),
            TextStyle::Bold => Style::new().bold(),
            TextStyle::Accent => Style::new().fg(self.select_color(75, 25)).bold(),
            TextStyle::Success => Style::new().fg(self.select_color(78, 28)),
            TextStyle::Warning => Style::new().fg(self.select_color(221, 130)),
            TextStyle::Error => Style::new().fg(self.select_color(203, 160)).bold(),
        }
    }

    /// Sets both foreground and background, so that the selection is legible even if the theme does not match the
    /// terminal.
    pub(super) fn get_selection_style(self) -> Style {
        match self {
            Self::NoColor => Style::new().reversed(),
            _ => Style::new().fg(self.select_color(231, 16)).bg(self.select_color(24, 153)).bold(),
        }
    }
}
